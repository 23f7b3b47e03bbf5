"""The live monitor: a web page, the feed that updates it, and the WHIP endpoint."""
