"""Where ops and variables live, on one machine or several."""
