"""`graphkit run`: a whole TensorFlow 1 program, which has its process to itself."""
