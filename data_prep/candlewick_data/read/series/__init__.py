"""From bars to named series: divides rows by symbol, and joins the files of each."""
