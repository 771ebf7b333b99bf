//! `audit`, `restore` and `backup`, and the containers and object stores that every command reads.
