"""What the routes for chat front ends share. Their clients resend the whole transcript with each request."""
