"""Camera poses from tracked features. NumPy and OpenCV only: nothing here is learnt."""
