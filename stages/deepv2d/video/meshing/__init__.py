"""One coloured surface from the depth of the keyframes."""
