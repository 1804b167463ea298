from fgrpo.model.shape import Shape, missing_weights, read_shape

__all__ = ["Shape", "missing_weights", "read_shape"]
