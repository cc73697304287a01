class OutputProcessor:
    def process_outputs(self, engine_core_outputs):
        return engine_core_outputs

    def add_request(self, request):
        pass
