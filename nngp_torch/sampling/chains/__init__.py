"""The posterior of a finite dense chain, by Markov chains over its hidden weights."""
