"""What the command and the job share. It imports only the standard library, and nothing else of cudamedic's."""
