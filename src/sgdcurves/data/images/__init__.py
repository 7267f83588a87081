"""From images, through a pretrained encoder, to a feature file."""
