"""Models, readouts, optimisers and the training loop."""
