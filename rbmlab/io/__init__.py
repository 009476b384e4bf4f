"""Reading and writing files, and the cells that they hold."""
