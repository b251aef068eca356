"""The built-in stage families. They build on `graphkit` and never import each other."""
