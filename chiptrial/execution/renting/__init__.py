"""Machines that are rented for a trial, each with a deadline that the cap can pay for."""
