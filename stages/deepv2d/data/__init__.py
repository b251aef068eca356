"""Training and validation clips: finding them, turning them into examples, and checking them."""
