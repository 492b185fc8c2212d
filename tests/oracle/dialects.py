from poolgpu.testing._dialects import understand

__all__ = ["understand"]
