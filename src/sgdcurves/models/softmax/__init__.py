"""The softmax teacher and student of Kühn et al."""
