"""Tables, whose columns each get the units that suit them."""
