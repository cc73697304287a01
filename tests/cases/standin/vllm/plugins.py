def load_general_plugins():
    pass
