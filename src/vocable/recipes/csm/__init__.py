"""CSM: a backbone over time and a depth decoder over codebooks."""
