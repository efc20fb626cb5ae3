"""Neural network layers, tensor operations and the model file format."""
