from poolgpu.testing._windows import Refused

__all__ = ["Refused"]
