"""The verdict in words: the headline, the evidence and what to try. Nothing here decides."""
