"""A depth network that matches features across frames whose poses are already known."""
