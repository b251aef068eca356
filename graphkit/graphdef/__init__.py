"""Reading and rewriting GraphDefs, whether graphkit or another program built them."""
