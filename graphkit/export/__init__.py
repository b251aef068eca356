"""What `export-ckpt` does: write weights or an inference graph, and prove that it reads back."""
