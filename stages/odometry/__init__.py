"""Recurrent odometry from LiDAR or camera, fused with an IMU by a differentiable filter."""
