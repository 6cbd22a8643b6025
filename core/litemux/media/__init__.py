"""From the files that people have to a model's inputs, and from its outputs to answers."""
