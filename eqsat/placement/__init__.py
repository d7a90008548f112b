"""Where else each value could be: the seeds of the rules that move collectives."""
