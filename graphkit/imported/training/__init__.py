"""How a user's model is trained: its turns, its own optimisers, and what it leaves open."""
