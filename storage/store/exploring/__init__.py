"""Feature sets as a notebook uses them: selecting, searching, pictures and plots."""
