//! The terminal's whole screen, for as long as `lanemq top` runs.

use std::io::{Write, stdout};

use anyhow::Result;
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};

/// Dropping it gives the terminal back as it was.
pub struct Screen;

impl Screen {
    pub fn enter() -> Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
        Ok(screen)
    }

    /// What does not fit is cut off.
    pub fn draw(&self, text: &str) -> Result<()> {
        let (mut out, (_, rows)) = (stdout().lock(), terminal::size()?);
        for (row, line) in (0..rows).zip(text.lines().chain(std::iter::repeat(""))) {
            queue!(out, cursor::MoveTo(0, row), Print(line), Clear(ClearType::UntilNewLine))?;
        }
        Ok(out.flush()?)
    }

    pub async fn until_quit(&self) -> Result<()> {
        let reading = tokio::task::spawn_blocking(|| {
            loop {
                let Event::Key(key) = event::read()? else { continue };
                let is_interrupt = key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
                if is_interrupt || matches!(key.code, KeyCode::Char('q') | KeyCode::Esc) {
                    return Ok(());
                }
            }
        });
        reading.await?
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
