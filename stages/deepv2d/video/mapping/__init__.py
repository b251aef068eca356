"""From the odometry of single shots to one consistent model of a video."""
