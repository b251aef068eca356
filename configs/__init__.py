"""Presets, as `<family>/<preset>.yaml`. Each states only what differs from the defaults."""
