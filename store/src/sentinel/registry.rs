//! The names that a sentinel monitors, and the commands that change them.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{context::Context, monitor::Monitor, saved::Amendment, watch::Watch};

const MOST_NAMES: usize = 1024;

pub struct Registry {
    pub context: Arc<Context>,
    /// Set when the sentinel is to stop.
    pub stop: watch::Sender<bool>,
    watches: Mutex<BTreeMap<String, Arc<Watch>>>,
}

impl Registry {
    /// The watches are not running yet.
    pub fn new(context: Context) -> Self {
        let context = Arc::new(context);
        let monitors = context.saved.lock().memory().monitors(&context.config.monitors);
        let watch = |(name, monitor): (String, _)| (name.clone(), Watch::new(context.clone(), name, monitor));
        let watches = Mutex::new(monitors.into_iter().map(watch).collect());
        Self { context, stop: watch::Sender::new(false), watches }
    }

    pub fn all(&self) -> Vec<Arc<Watch>> {
        self.watches.lock().values().cloned().collect()
    }

    pub fn get(&self, name: &str) -> Result<Arc<Watch>, String> {
        self.watches.lock().get(name).cloned().ok_or_else(|| "No such master with that name".into())
    }

    pub fn add(&self, name: &str, monitor: Monitor) -> Result<(), String> {
        self.refuse_if_fixed()?;
        self.context.config.check_host(&monitor.address)?;
        let mut watches = self.watches.lock();
        if watches.contains_key(name) {
            return Err("Duplicate master name.".into());
        }
        if watches.len() >= MOST_NAMES {
            return Err(format!("a sentinel monitors at most {MOST_NAMES} names"));
        }
        self.amend(name, Some(monitor.clone()))?;
        let watch = Watch::new(self.context.clone(), name.into(), monitor);
        tokio::spawn(watch.clone().run());
        watches.insert(name.into(), watch);
        Ok(())
    }

    /// The group's journal stays, so that a name that is monitored again gets its seat back.
    pub fn remove(&self, name: &str) -> Result<(), String> {
        self.refuse_if_fixed()?;
        let watch = self.get(name)?;
        self.amend(name, None)?;
        self.watches.lock().remove(name);
        watch.tell_of_primary(&watch.view.lock(), "-monitor", "");
        watch.end();
        Ok(())
    }

    /// Sets all the options or none.
    pub fn set(&self, name: &str, options: &[&str]) -> Result<(), String> {
        let watch = self.get(name)?;
        let mut monitor = watch.view.lock().monitor.clone();
        let options: Vec<_> =
            options.as_chunks().0.iter().map(|&[name, value]| (name.to_ascii_lowercase(), value)).collect();
        options.iter().try_for_each(|(option, value)| monitor.set(option, value))?;
        self.amend(name, Some(monitor.clone()))?;
        let mut view = watch.view.lock();
        (view.judge.rules, view.monitor) = (monitor.rules, monitor);
        for (option, value) in options {
            let value = if option == "auth-pass" { "******" } else { value };
            watch.tell_of_primary(&view, "+set", &format!(" {option} {}", value.escape_debug()));
        }
        Ok(())
    }

    fn refuse_if_fixed(&self) -> Result<(), String> {
        match self.context.config.fixed {
            Some(_) => Err("this sentinel is part of lockd, and monitors only the nodes of --peers".into()),
            None => Ok(()),
        }
    }

    fn amend(&self, name: &str, amended: Option<Monitor>) -> Result<(), String> {
        let configured = self.context.config.monitors.get(name).cloned();
        let saved = self.context.saved.lock().change(|memory| {
            if amended.is_none() {
                memory.authorities.remove(name);
            }
            if amended == configured {
                memory.amendments.remove(name);
            } else {
                memory.amendments.insert(name.into(), Amendment { configured, amended });
            }
        });
        saved.map_err(|cause| format!("cannot save the change: {cause}"))
    }
}
