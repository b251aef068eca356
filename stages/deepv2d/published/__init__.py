"""The motion and stereo networks of the DeepV2D paper, with their losses and inference."""
