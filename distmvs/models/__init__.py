"""Depth models behind one interface, and the refinement that they share."""
