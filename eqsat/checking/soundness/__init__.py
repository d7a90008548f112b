"""Whether a rule is true: tested on numbers, and proved on symbols."""
