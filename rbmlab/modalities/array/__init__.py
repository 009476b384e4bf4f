"""Arrays and images, whose values all have one type of units."""
