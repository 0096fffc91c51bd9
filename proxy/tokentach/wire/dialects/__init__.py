"""One module for each provider format. `tokentach.wire.endpoints` says which path speaks which."""
