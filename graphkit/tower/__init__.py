"""What one tower sees and returns, whichever graph it is built in."""
