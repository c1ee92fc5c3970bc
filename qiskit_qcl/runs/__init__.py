"""From a request to a trained run: settings, identity, the run folder and evaluation."""
