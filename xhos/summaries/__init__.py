"""Steps from maps and bands to summaries, vectors and cuts."""
