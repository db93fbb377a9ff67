"""From depth maps to points: each view keeps the agreed points that it owns, then cells gather them."""
