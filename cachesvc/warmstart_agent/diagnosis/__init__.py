"""The commands that say why a start went as it did, or why it will not go at all."""
