import time


class Worker:
    def load_model(self, seconds):
        time.sleep(seconds)
