"""RoarNet's region proposal network: object centres in LiDAR scans, found by a PointNet."""
