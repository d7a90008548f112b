"""Every op, by topic. ``eqsat.ir`` exports them."""
