"""The viewer. The modules work out what it shows, page/ draws that, and dagre/ lays it out."""
