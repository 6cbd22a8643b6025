"""From a model and its settings to runners, and from calls to those runners."""
