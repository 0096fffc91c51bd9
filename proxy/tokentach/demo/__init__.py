"""A simulated provider and traffic, to show the real proxy at work with no key and no network."""
