"""Which tokens text can produce, and whether surgery kept its promises."""
