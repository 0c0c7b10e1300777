package resp

import (
	"context"
	"time"
)

// What a client may do before it has authenticated. The first two are Redis's own limits.
const (
	strangerArguments     = 10
	strangerArgumentBytes = 16 << 10
	// strangerCommands bounds its guesses, and the replies that it can leave unread.
	strangerCommands = 32
	strangerTimeout  = 10 * time.Second
)

const (
	errWrongPassword refusal = "WRONGPASS invalid username-password pair or user is disabled."
	errNoAuth        refusal = "NOAUTH Authentication required."
	errHelloNoAuth   refusal = "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> " +
		"option can be used to authenticate the client and select the RESP protocol version at the same time"
	errNoPassword refusal = "ERR AUTH <password> called without any password configured for the default user. " +
		"Are you sure your configuration is correct?"
)

// lock makes the client a stranger, if the server has a password.
func (c *connection) lock() {
	if c.server.passwords != nil && !c.reader.stranger {
		c.reader.stranger, c.strangerCommands = true, 0
		_ = c.socket.SetReadDeadline(time.Now().Add(strangerTimeout)) // It fails only on a closed socket.
	}
}

// limitStranger counts a command, and hangs up on a client that has had its share.
func (c *connection) limitStranger() {
	if c.strangerCommands++; c.strangerCommands >= strangerCommands {
		c.quitting = true
	}
}

func (c *connection) logIn(user, password []byte) error {
	passwords := c.server.passwords
	var validity context.Context
	if passwords != nil {
		validity = passwords.Authenticate(password)
	}
	if passwords != nil && validity == nil || string(user) != "default" {
		c.server.wrongPasswords.Do(func() {
			c.server.log.Warn("a client gave a wrong user name or password; for a minute, others are not logged", "client", c.socket.RemoteAddr())
		})
		return errWrongPassword
	}
	c.reader.stranger = false
	_ = c.socket.SetReadDeadline(time.Time{})
	c.forgetPassword()
	if validity != nil {
		c.unwatchPassword = context.AfterFunc(validity, func() {
			c.isPasswordRemoved.Store(true)
			c.drain(errPasswordRemoved)
		})
	}
	return nil
}

// forgetPassword unties the connection from the password that it last authenticated with.
func (c *connection) forgetPassword() {
	if c.unwatchPassword != nil {
		c.unwatchPassword()
		c.unwatchPassword = nil
	}
}

func (c *connection) auth(args [][]byte) (err error) {
	switch {
	case len(args) > 3:
		err = errSyntax
	case len(args) == 3:
		err = c.logIn(args[1], args[2])
	case c.server.passwords == nil:
		err = errNoPassword
	default:
		err = c.logIn([]byte("default"), args[1])
	}
	if err == nil {
		c.respondStatus("OK")
	}
	return err
}
