"""DeepV2D (Teed and Deng, 2020): depth from video, by alternating motion and stereo networks."""
